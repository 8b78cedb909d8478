# A sandbox image for work with data. Build it, then set `sandbox.image = "ghostswarm-sandbox"`:
#
#   docker build -t ghostswarm-sandbox - < deploy/sandbox.Dockerfile
#
# Another base needs python3 with pip, and bash.
ARG BASE=python:3.12-slim
FROM ${BASE}

# The root is read-only when code runs, so what is not compiled now is compiled on every import.
RUN python3 -m pip install --no-cache-dir --only-binary :all: numpy pandas matplotlib \
    && python3 -m compileall -q -x '/(site-packages|tests?|idle_test)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

# There is no display, and /tmp is the only place for the font cache.
ENV MPLBACKEND=Agg MPLCONFIGDIR=/tmp/.matplotlib
USER 65534:65534
