# A request to unroll is only a hint, which Clang cannot always follow at a low optimisation level.
add_compile_options($<$<C_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>)

# Table rows leave out the fields that they do not use.
add_compile_options(-Wno-missing-field-initializers)

# A sheet's deferred passes point to the locals of a program, and are dropped before the next one.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_C_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  add_compile_options(-Wno-dangling-pointer)
endif()

if(processor_family STREQUAL x86) # a string instruction takes longer to start than a small call
  add_compile_options($<$<C_COMPILER_ID:GNU>:-mstringop-strategy=libcall>)
endif()

add_compile_options($<$<C_COMPILER_ID:GNU>:-fno-align-jumps>) # padding, which only loops repay

set(CMAKE_C_VISIBILITY_PRESET hidden) # but for what the header marks

# Compiled once, for the baseline CPU.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS api/*.c core/*.c engine/*.c families/*.c runtime/*.c)
list(FILTER sources EXCLUDE REGEX portable_cpu)
add_library(loss ${sources})

# The error bounds count every rounding, so these follow, and override, a packager's flags.
set(arithmetic_flags -fno-fast-math -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(CMAKE_SIZEOF_VOID_P EQUAL 4 AND processor_family STREQUAL x86)
  list(APPEND arithmetic_flags -msse2 -mfpmath=sse) # the x87 would round twice, or not at all
endif()

# GCC would store and reload a vector around each call to SLEEF, which chains the calls together.
set(call_flags -fno-plt $<$<C_COMPILER_ID:GNU>:-fno-caller-saves>)

# The kernels are compiled once for each instruction set and type, in three groups with flags of
# their own.
file(GLOB_RECURSE kernels_sources CONFIGURE_DEPENDS kernels/*.c)
file(GLOB formulas_sources kernels/pointwise/formulas/*.c)
file(GLOB rows_sources kernels/rows/*.c kernels/softmax/*.c)
list(REMOVE_ITEM kernels_sources ${formulas_sources} ${rows_sources})

# The intrinsics take as long to read as a kernel to compile, so each folder is compiled as one file.
foreach(source IN LISTS kernels_sources formulas_sources rows_sources)
  string(REGEX REPLACE ".*/([^/]+)/[^/]+$" "\\1" folder ${source})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
endforeach()

# On x86, GCC leaves a bundle's independent chains one after another unless it is asked to mix them.
# It would also copy the loop over a tile's last vectors for each combination of flags.
set(formulas_flags "$<$<C_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure;-fno-thread-jumps>")

# A pass over rows tests flags that stay the same throughout. Each case gets a loop of its own.
set(unswitch $<$<C_COMPILER_ID:GNU>:-funswitch-loops>)
set(rows_flags ${unswitch})

# GCC 12 vectorises the scalar loop over a block's rows with a load from the row after the last.
# A file with options of its own stays out of its folder's unity build.
set_source_files_properties(kernels/linear/gram.c PROPERTIES COMPILE_OPTIONS
  $<$<C_COMPILER_ID:GNU>:-fno-tree-loop-vectorize>)

function(loss_add_kernels isa header)
  if(NOT isa IN_LIST loss_isas)
    return()
  endif()
  target_compile_definitions(loss PRIVATE LOSS_HAS_${isa})
  foreach(bits 32 64)
    foreach(group kernels formulas rows)
      set(target loss_${isa}_f${bits}_${group})
      add_library(${target} OBJECT ${${group}_sources})
      target_include_directories(${target} PRIVATE . ../include)
      target_compile_definitions(${target} PRIVATE
        LOSS_VARIANT=${isa}_f${bits} LOSS_REAL_BITS=${bits} LOSS_SIMD_HEADER="${header}"
        $<$<BOOL:${LOSS_INLINE_EXP}>:LOSS_INLINE_EXP>)
      target_compile_options(${target} PRIVATE
        ${arithmetic_flags} ${call_flags} -ftree-vectorize "${${group}_flags}" ${ARGN})
      target_link_libraries(${target} PRIVATE ${sleef_target})
      set_target_properties(${target} PROPERTIES UNITY_BUILD ${LOSS_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
      target_sources(loss PRIVATE $<TARGET_OBJECTS:${target}>)
    endforeach()
  endforeach()
endfunction()

set(avx2_flags -mavx2 -mfma -mf16c)
if(MINGW) # where GCC does not align the stack for wide vectors, but spills them as if it did
  list(APPEND avx2_flags $<$<C_COMPILER_ID:GNU>:-Wa,-muse-unaligned-vector-move>)
endif()
# With one lane, a test of a flag costs as much as an element.
loss_add_kernels(scalar simd/scalar.h ${unswitch} $<$<C_COMPILER_ID:GNU>:-fthread-jumps>)
loss_add_kernels(avx2 x86/avx2.h ${avx2_flags})
loss_add_kernels(avx512 x86/avx512.h ${avx2_flags}
                 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512)
loss_add_kernels(neon arm/neon.h)
if(possible_isas STREQUAL scalar)
  target_sources(loss PRIVATE runtime/portable_cpu.c)
else()
  target_sources(loss PRIVATE ${processor_family}/cpu.c)
endif()

target_include_directories(loss PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE .)
# Outputs are read as inputs, whose layout they share.
target_compile_options(loss PRIVATE ${arithmetic_flags} -fno-strict-aliasing -ftree-vectorize ${unswitch}
                       $<$<PLATFORM_ID:Linux>:-fno-semantic-interposition>)
target_link_libraries(loss PRIVATE ${sleef_library} m Threads::Threads)
if(MINGW) # so that the DLL needs none but those of Windows
  target_link_options(loss PRIVATE -static)
endif()
