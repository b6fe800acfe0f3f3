#include "kernels/overlap/panel.h"
#include "kernels/overlap/slab.h"

finisher VARIANT(finish_cells);

extern const overlap_kernels VARIANT(overlap_kernels);
const overlap_kernels VARIANT(overlap_kernels) = {{scan_panels, emit_panels, panel_bytes},
                                                  {scan_slabs, emit_slabs, slab_bytes},
                                                  take_samples,
                                                  BY_TYPE(NULL, VARIANT(finish_cells))};
