# From the repository root:
#   docker build -f infra/Dockerfile -t fmlp:0.1.0-cpu .
#   docker build -f infra/Dockerfile -t fmlp:0.1.0-cuda --build-arg TORCH=cu132 .
FROM python:3.14-slim-trixie

# KubeRay's probes use wget. Ray's VM launcher copies files with rsync and connects to workers with ssh.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

# 1000 is the UID of `ubuntu`, which owns the files that the VM launcher mounts.
RUN useradd --create-home --uid 1000 fmlp

# The torch build: cpu, or a CUDA version. A CUDA build installs its own libraries and needs only the host's driver.
ARG TORCH=cpu
WORKDIR /opt/fmlp
COPY constraints.txt .
# With --extra-index-url, pip could select PyPI's CUDA build for the CPU image. The second command adds the dependencies.
RUN pip install --no-cache-dir --constraint constraints.txt --no-deps \
        --index-url "https://download.pytorch.org/whl/${TORCH}" torch torchvision \
    && pip install --no-cache-dir --constraint constraints.txt torch torchvision

# No virtual environment: Ray's launchers use login shells, which reset PATH.
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt . && pip check && fmlp --version

ENV HOME=/home/fmlp RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the NVIDIA driver in this directory.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# HOME is not writable under another UID or with a read-only root file system.
ENV MPLCONFIGDIR=/tmp/matplotlib
# By default, boto3 treats one timeout of the instance metadata service as missing credentials.
ENV AWS_METADATA_SERVICE_NUM_ATTEMPTS=5
USER 1000:1000
WORKDIR /home/fmlp
CMD ["fmlp", "--help"]
