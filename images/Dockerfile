# The runtime: `din scheduler` and `din executor`. Build it from the repository's root.
#
#   docker build -f images/Dockerfile -t din-cpu:0.1.0 .
#   docker build -f images/Dockerfile -t din-cuda:0.1.0 --build-arg DEVICE=cuda --build-arg TORCH_INDEX= .
#
# An empty TORCH_INDEX takes torch from pip's usual index, whose Linux build brings CUDA's libraries.
ARG BASE=python:3.15-slim
FROM ${BASE}
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
WORKDIR /src

# Triton builds a launcher in C when a kernel first runs.
ARG DEVICE=cpu
RUN if [ "$DEVICE" = cuda ]; then \
        apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
        && rm -rf /var/lib/apt/lists/*; \
    fi

ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt ./
RUN pip install --no-deps --constraint constraints.txt torch ${TORCH_INDEX:+--index-url "$TORCH_INDEX"}

COPY pyproject.toml ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    > requirements.txt && pip install --constraint constraints.txt --requirement requirements.txt

COPY LICENSE README.md ./
COPY runtime runtime
COPY operator operator
RUN pip install --no-deps .

WORKDIR /
COPY images/entrypoint.sh /opt/din/
# Compiled now, the kernels do not lengthen an executor's start, or a recovery.
RUN NUMBA_CACHE_DIR=/opt/din/numba \
    python -c "from din.execution.linear import compile_for_every_dtype; compile_for_every_dtype()" \
    && chmod -R a+rX /opt/din

USER 65532:65532
ENTRYPOINT ["sh", "/opt/din/entrypoint.sh"]
