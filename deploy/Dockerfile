# The server's image. Build it from the repository's root:
#
#   docker build -f deploy/Dockerfile -t ghostswarm .
#
# The runtime base needs bash, and a C library no older than the build base's.
ARG BUILD_BASE=rust:1.95-bookworm
ARG RUNTIME_BASE=debian:bookworm-slim

FROM ${BUILD_BASE} AS build
# Extra flags for Cargo. `--no-default-features` leaves out the built-in models, and builds faster.
ARG CARGO_FLAGS=
# Set this to `ghostswarm` to use the binary of that name in the context's root, and compile nothing.
ARG BINARY=
WORKDIR /source
COPY . .
RUN if [ -z "$BINARY" ]; then cargo build --locked --profile dist $CARGO_FLAGS; fi \
    && mv "${BINARY:-target/dist/ghostswarm}" /ghostswarm

FROM ${RUNTIME_BASE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
RUN install -d -o 10001 -g 10001 -m 700 /data /cache
COPY --from=build /ghostswarm /usr/local/bin/
# /cache holds downloaded models, and the copy that SQLite makes while it rewrites the database.
ENV GHOST_HOME=/data GHOST_HOST=0.0.0.0 GHOST_PORT=8000 \
    HOME=/cache XDG_CACHE_HOME=/cache SQLITE_TMPDIR=/cache
USER 10001:10001
VOLUME ["/data", "/cache"]
EXPOSE 8000
# The health check sends its HTTP request with bash, so the image needs no curl.
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["bash", "-c", \
    "exec 3<>/dev/tcp/127.0.0.1/$GHOST_PORT && printf 'GET /health HTTP/1.0\\r\\n\\r\\n' >&3 && read -r _ status _ <&3 && [[ $status == 200 ]]"]
ENTRYPOINT ["ghostswarm"]
CMD ["serve"]
