# Three targets, for x86-64 and arm64: gateway, worker-cpu and worker-cuda.

ARG PYTHON=python:3.11-slim-trixie
ARG CUDA=nvidia/cuda:12.9.1-devel-ubuntu24.04

FROM ${PYTHON} AS package
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source \
 && grep -o 'llama-cpp-python==[0-9.]*' /source/pyproject.toml > /llama.txt \
 && grep -o 'torch==[0-9.]*' /source/pyproject.toml > /torch.txt

# Only the pin is copied, so that no other change builds llama.cpp again.
FROM ${PYTHON} AS llama-source
RUN apt-get update && apt-get install -y --no-install-recommends build-essential
COPY --from=package /llama.txt /
RUN pip download --no-deps --no-binary llama-cpp-python --dest /sdist -r /llama.txt \
 && mkdir /llama && tar -xf /sdist/*.tar.gz -C /llama --strip-components=1

# One module of kernels for each generation of CPU. llama.cpp loads the best that the host can run.
FROM llama-source AS llama-cpu
COPY worker-llamacpp/build.cmake /
RUN CMAKE_ARGS="-DMTMD_VIDEO=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE=/build.cmake \
      -DGGML_NATIVE=OFF -DGGML_CPU_ALL_VARIANTS=ON \
      -DGGML_BACKEND_DL=ON -DGGML_BACKEND_DIR=/opt/ggml" \
    pip wheel --no-deps --wheel-dir /wheels /llama

# CUDA is one more such module, with the libraries that it needs beside the host's driver.
FROM ${CUDA} AS llama-cuda
RUN apt-get update && apt-get install -y --no-install-recommends cmake
COPY --from=llama-source /llama/vendor/llama.cpp /llama
# Machine code, since an older driver refuses the PTX that llama.cpp would make for most GPUs.
ARG CUDA_ARCHITECTURES="75-real;80-real;86-real;89-real;90;120a-real"
RUN cmake -S /llama -B /build -DCMAKE_BUILD_TYPE=Release -DLLAMA_BUILD_COMMON=OFF \
      -DGGML_NATIVE=OFF -DGGML_BACKEND_DL=ON -DGGML_CUDA=ON -DGGML_CUDA_NCCL=OFF \
      -DCMAKE_BUILD_RPATH='$ORIGIN' -DCMAKE_CUDA_ARCHITECTURES="$CUDA_ARCHITECTURES" \
 && cmake --build /build --target ggml-cuda --parallel "$(nproc)" \
 && mkdir /opt/ggml && cp /build/bin/libggml-cuda.so /opt/ggml \
 && cp -P /usr/local/cuda/lib64/libcudart.so.* /usr/local/cuda/lib64/libcublas*.so.* /opt/ggml

FROM ${PYTHON} AS gateway-packages
COPY --from=package /wheels /wheels
COPY constraints.txt /
RUN python -m venv /opt/gramway \
 && /opt/gramway/bin/pip install -c /constraints.txt "$(ls /wheels/gramway-*.whl)[s3]"

# XGrammar imports torch, whose build on PyPI brings gigabytes of CUDA libraries. It also asks for
# Triton, which has some too, for kernels that Gramway never calls.
FROM ${PYTHON} AS worker-packages
COPY --from=package /torch.txt /
RUN python -m venv /opt/gramway && pip install uv \
 && uv pip install --python /opt/gramway --compile-bytecode --no-deps \
      --torch-backend cpu -r /torch.txt
COPY --from=llama-cpu /wheels /wheels
COPY --from=package /wheels /wheels
COPY constraints.txt /
RUN /opt/gramway/bin/pip install -c /constraints.txt \
      /wheels/llama*.whl "$(ls /wheels/gramway-*.whl)[llamacpp]" \
 && /opt/gramway/bin/pip uninstall --yes triton

FROM ${PYTHON} AS runtime
RUN useradd --uid 10001 --user-group --create-home gramway
ENV PATH=/opt/gramway/bin:$PATH GRAMWAY_LOG_FORMAT=json
ENTRYPOINT ["gramway"]

FROM runtime AS worker-cpu
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 \
 && rm -r /var/lib/apt/lists/* && install -d -o gramway -g gramway /models
COPY --from=llama-cpu /opt/ggml /opt/ggml
COPY --from=worker-packages /opt/gramway /opt/gramway
ENV HF_HOME=/models/huggingface GRAMWAY_CACHE=/models/gramway GRAMWAY_PROBE_PORT=8001
VOLUME /models
USER 10001:10001
# The first start downloads a model.
HEALTHCHECK --interval=10s --timeout=15s --start-period=30m \
  CMD python -c "from http.client import *; \
    c = HTTPConnection('127.0.0.1', $GRAMWAY_PROBE_PORT); c.request('GET', '/health'); \
    exit(c.getresponse().status != 200)"
CMD ["worker"]

FROM worker-cpu AS worker-cuda
COPY --from=llama-cuda /opt/ggml /opt/ggml
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Some hosts mount the driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

FROM runtime AS gateway
COPY --from=gateway-packages /opt/gramway /opt/gramway
RUN install -d -o gramway -g gramway /data
ENV GRAMWAY_HOST=0.0.0.0 GRAMWAY_PORT=8000 GRAMWAY_DATA_DIR=/data
VOLUME /data
EXPOSE 8000
USER 10001:10001
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
  CMD python -c "from http.client import *; \
    c = HTTPConnection('127.0.0.1', $GRAMWAY_PORT); c.request('GET', '/health'); \
    exit(c.getresponse().status != 200)"
CMD ["gateway"]
