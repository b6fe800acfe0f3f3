# With the sanitizers' checks in them, these kernels take far longer to optimise than to test.
foreach(isa scalar avx2 avx512 neon)
  foreach(name f32_formulas f64_formulas f32_rows f64_rows)
    add_compile_options("$<$<STREQUAL:$<TARGET_PROPERTY:NAME>,loss_${isa}_${name}>:-O0>")
  endforeach()
endforeach()
