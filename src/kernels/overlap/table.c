#include "kernels/overlap/panel.h"

extern const overlap_kernels VARIANT(overlap_kernels);
const overlap_kernels VARIANT(overlap_kernels) = {scan_overlap, emit_overlap, panel_bytes};
