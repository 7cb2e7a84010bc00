# The operator. The runtime's images are built from images/Dockerfile.
ARG BASE=python:3.15-slim
FROM ${BASE}
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
WORKDIR /src

COPY pyproject.toml constraints.txt ./
RUN pip install --constraint constraints.txt --group operator

COPY LICENSE README.md ./
COPY runtime runtime
COPY operator operator
RUN pip install --no-deps .

WORKDIR /
USER 65532:65532
ENTRYPOINT ["python", "-m", "din_operator"]
