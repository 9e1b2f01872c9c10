# From the repository's root:
#   docker build -f docker/Dockerfile -t allfold .
#   docker build -f docker/Dockerfile --target cuda -t allfold-cuda .
ARG BASE=debian:12
# Only its /usr/local/cuda is used. The library links CUDA's runtime statically.
ARG TOOLKIT=nvidia/cuda:13.0.1-devel-ubuntu22.04

FROM ${BASE} AS sources
WORKDIR /source
COPY scripts/setup scripts/
RUN scripts/setup
COPY . .
RUN cmake --preset default -DALLFOLD_TESTS=OFF -DALLFOLD_EXAMPLES=OFF

FROM sources AS cpu-build
RUN cmake --build build --parallel "$(nproc)" --target package

FROM ${TOOLKIT} AS toolkit

FROM sources AS cuda-build
COPY --from=toolkit /usr/local/cuda/ /usr/local/cuda/
RUN cmake -B build -DCMAKE_CUDA_COMPILER=/usr/local/cuda/bin/nvcc -DALLFOLD_BENCH_CUDA=ON \
 && cmake --build build --parallel "$(nproc)" --target package

FROM ${BASE} AS runtime
RUN useradd --create-home --uid 1000 allfold
WORKDIR /home/allfold
CMD ["mpirun", "--oversubscribe", "-np", "2", "allfold-bench", "-f", "4"]

FROM runtime AS cuda
COPY --from=cuda-build /source/build/allfold_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/allfold_*.deb openmpi-bin \
 && rm -rf /var/lib/apt/lists/* /tmp/*.deb
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER allfold
CMD ["mpirun", "--oversubscribe", "-np", "2", "allfold-bench", "-f", "4", "--device"]

# Last, so that it is the default.
FROM runtime AS cpu
COPY --from=cpu-build /source/build/allfold_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/allfold_*.deb openmpi-bin \
 && rm -rf /var/lib/apt/lists/* /tmp/*.deb
USER allfold
