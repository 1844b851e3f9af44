# From the repository's root:
#   docker build -f deploy/docker/Dockerfile -t mserve:latest .
#   docker build -f deploy/docker/Dockerfile -t mserve:latest-gpu --build-arg DEVICE=gpu .
ARG DEVICE=cpu

FROM python:3.11-slim AS base
# torch.compile needs a compiler, and tini reaps whatever handlers leave behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --user-group --create-home mserve \
    && mkdir /models \
    && python -m venv /opt/mserve
ENV PATH=/opt/mserve/bin:$PATH
COPY constraints.txt /opt/mserve/constraints.txt

# torch has a layer of its own, which a change to mserve does not rebuild.
FROM base AS torch-cpu
RUN pip install --no-cache-dir --constraint /opt/mserve/constraints.txt --no-deps \
    --index-url https://download.pytorch.org/whl/cpu torch torchvision

# These wheels bring CUDA with them, and the container runtime brings the driver.
FROM base AS torch-gpu
RUN pip install --no-cache-dir --constraint /opt/mserve/constraints.txt torch torchvision
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM torch-${DEVICE}
ARG EXTRAS=grpc,vision,audio,onnx
RUN --mount=target=/source \
    pip install --no-cache-dir --constraint /opt/mserve/constraints.txt "/source[${EXTRAS}]"
COPY deploy/docker/config.properties /etc/mserve/config.properties
COPY --chmod=755 deploy/kserve/mserve-kserve /usr/local/bin/

# Only this folder and /tmp are written to.
ENV HOME=/home/mserve
WORKDIR /home/mserve
USER 1000:1000
EXPOSE 8080 8081 8082 7070
ENTRYPOINT ["tini", "--"]
CMD ["mserve", "start", "--foreground", "--ncs", "--ts-config", "/etc/mserve/config.properties"]
