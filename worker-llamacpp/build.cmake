# `make install` and the Dockerfile add this file to llama.cpp's build, to shorten it.
# Nothing here changes how ggml is compiled, or the code that runs for each token.

# llama-cpp-python turns on a large library for llama.cpp's own programs, which we never load.
set(LLAMA_BUILD_COMMON OFF)
set(LLAMA_ALL_WARNINGS OFF)

# Compile the files of `target` whose names match `pattern` at a lower level of optimization.
function(gramway_optimize_less target level pattern)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(files ${target} SOURCES)
  list(FILTER files INCLUDE REGEX "^(${pattern})\\.cpp$")
  list(TRANSFORM files PREPEND "${folder}/")
  set_property(SOURCE ${files} TARGET_DIRECTORY ${target} APPEND PROPERTY COMPILE_OPTIONS ${level})
  if(level STREQUAL "-O0")  # A precompiled header is of no use to an unoptimized file.
    set_property(SOURCE ${files} TARGET_DIRECTORY ${target} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
  endif()
endfunction()

# Clang may refuse a header that was precompiled at another level of optimization.
function(gramway_precompile_headers target)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    target_precompile_headers(${target} PRIVATE
      <algorithm> <array> <cmath> <functional> <map> <memory> <set> <sstream> <stdexcept>
      <string> <unordered_map> <unordered_set> <vector>)
  endif()
endfunction()

function(gramway_shorten_build)
  gramway_precompile_headers(llama)
  # These run once for each model, or never: Gramway has its own templates, grammars and sampler.
  gramway_optimize_less(llama -O1 "llama-(chat|grammar|sampler|model-loader|model-saver|quant)")

  if(TARGET mtmd)  # The library for images.
    gramway_precompile_headers(mtmd)
    # These set up an image encoder. ggml does its arithmetic, and mtmd-image.cpp resizes the image.
    gramway_optimize_less(mtmd -O1 "mtmd|mtmd-(model|subcontext|graph)")
    # We never call the code for sound and for file formats, but the bindings need it to be there.
    gramway_optimize_less(mtmd -O0 "mtmd-(audio|helper|helper-gen)")
  endif()
endfunction()

# The targets exist only once all of the build's own files have been read.
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL gramway_shorten_build)
