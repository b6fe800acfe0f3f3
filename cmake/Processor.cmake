# Sets processor_family to x86, arm or other, and checks LOSS_ISAS against it.

function(loss_processor_family processor result)
  set(family other)
  if(processor MATCHES "^(i.86|x86|x86_64|AMD64|amd64)$")
    set(family x86)
  elseif(processor MATCHES "^(aarch64|arm64|ARM64)$")
    set(family arm)
  endif()
  set(${result} ${family} PARENT_SCOPE)
endfunction()

loss_processor_family("${CMAKE_SYSTEM_PROCESSOR}" processor_family)
set(possible_isas scalar)
if(CMAKE_SIZEOF_VOID_P EQUAL 8 AND processor_family STREQUAL x86)
  list(APPEND possible_isas avx2 avx512)
elseif(CMAKE_SIZEOF_VOID_P EQUAL 8 AND processor_family STREQUAL arm)
  list(APPEND possible_isas neon)
endif()

# One list can serve a parent that builds for several processors. Scalar is what runs everywhere.
set(loss_isas scalar)
foreach(isa IN LISTS LOSS_ISAS)
  if(NOT isa MATCHES "^(scalar|avx2|avx512|neon)$")
    message(FATAL_ERROR "LOSS_ISAS has '${isa}', which is none of scalar, avx2, avx512 and neon")
  elseif(isa IN_LIST possible_isas AND NOT isa IN_LIST loss_isas)
    list(APPEND loss_isas ${isa})
  endif()
endforeach()
