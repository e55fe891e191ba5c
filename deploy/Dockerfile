# Sage on CPUs, for a Ray cluster or alone. This file has not been built: no container engine was at hand.
#
#     docker build -f deploy/Dockerfile -t sage-graph .
#     docker run -v "$PWD":/job sage-graph sage run job.yaml
FROM python:3.14-slim

# KubeRay's health checks call wget. Ray's cluster launcher needs ssh and rsync, and boto3 on AWS.
RUN apt-get update && apt-get install -y --no-install-recommends openssh-client rsync wget && rm -rf /var/lib/apt/lists/*

# For GPUs, name one of PyTorch's CUDA indexes.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt /src/
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" --no-deps --constraint /src/constraints.txt torch

COPY pyproject.toml README.md /src/
COPY sage /src/sage
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[s3]' boto3 tqdm uv
# For users' own DGL layers. Its last wheel is for Python 3.11, but runs on later ones too.
RUN uv pip install --no-cache --system --constraint /src/constraints.txt --no-deps --python-version 3.11 dgl

RUN useradd --create-home --uid 1000 sage
USER sage
ENV RAY_USAGE_STATS_ENABLED=0
WORKDIR /job
CMD ["sage", "--help"]
