# The Makefile and the Dockerfile add this to llama.cpp's build.
# llama-cpp-python turns on a large library for llama.cpp's own programs, which we never load.
set(LLAMA_BUILD_COMMON OFF)
