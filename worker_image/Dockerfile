# From the repository root: docker build -f worker_image/Dockerfile -t IMAGE .
# It holds nothing of trainshed's: the operator delivers the agent to each pod.
# The base needs Python 3.11 or newer, venv and libstdc++. hack/cluster/images.py mirrors this image.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE}
# Where pip looks. torch's default build is for CUDA 13: see docs/tasks/use-gpus.md for others.
ARG PIP_FLAGS=
COPY constraints.txt worker_image/requirements.txt /opt/
# For spec.code.git and for requirements that name a repository.
RUN command -v git || { apt-get update && apt-get install --yes --no-install-recommends \
    git openssh-client ca-certificates && rm -rf /var/lib/apt/lists/*; }
# torch.compile builds against Python's headers, and so does Triton for some eager operations.
RUN command -v g++ || { apt-get update && apt-get install --yes --no-install-recommends \
    g++ && rm -rf /var/lib/apt/lists/*; }
RUN test -f "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" \
    || { apt-get update && apt-get install --yes --no-install-recommends \
    python3-dev && rm -rf /var/lib/apt/lists/*; }
# Its directories are the workers' own, so that a job can `pip install` more without root.
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir ${PIP_FLAGS} \
        --constraint /opt/constraints.txt --requirement /opt/requirements.txt \
    && find /opt/venv -type d -exec chown 1000:1000 {} +
# A base that lacks a system library fails here, and not in every job.
RUN /opt/venv/bin/python3 -c 'import ray, torch; print("torch", torch.__version__)'
# The operator runs pods as this user. There is no USER, so that a pod that mounts other
# people's files, and an image that is built on this one, have root.
RUN echo 'trainer:x:1000:1000::/trainshed/home:/bin/sh' >>/etc/passwd \
    && echo 'trainer:x:1000:' >>/etc/group \
    && install --directory --mode=1777 /trainshed/home
WORKDIR /trainshed/home
# NVIDIA's device plugin on some clouds mounts the driver under /usr/local/nvidia.
ENV PATH=/opt/venv/bin:/usr/local/nvidia/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    RAY_USAGE_STATS_ENABLED=0
CMD ["python3"]
