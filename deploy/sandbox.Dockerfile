# The sandbox's default image, which the server builds when the engine lacks it. To add packages,
# build a copy of this file under another name, and set `sandbox.image` to that name:
#
#   docker build -t my-sandbox - < deploy/sandbox.Dockerfile
#
# A different base image needs python3 with pip, and bash.
ARG BASE=python:3.12-slim
FROM ${BASE}

# The root file system is read-only when code runs. Python's modules are compiled to bytecode now,
# because otherwise each import would compile them again.
RUN python3 -m pip install --no-cache-dir --only-binary :all: numpy pandas matplotlib openpyxl xlrd \
    && python3 -m compileall -q -x '/(site-packages|tests?|idle_test)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

# The sandbox has no display, and Matplotlib can write its font cache only under /tmp.
ENV MPLBACKEND=Agg MPLCONFIGDIR=/tmp/.matplotlib
USER 65534:65534
