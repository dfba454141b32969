# The same image as `cargo xtask dist image` makes, for those who build with Docker or Podman.
ARG BUILDER=rust:1.100-bookworm
FROM ${BUILDER} AS build
WORKDIR /build/profiler-agent-source
COPY . .
# The context has no Git history to take a date from.
RUN SOURCE_DATE_EPOCH=0 cargo xtask dist image

FROM scratch
COPY --from=build /build/profiler-agent-source/target/dist/image-root/ /
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/profiler-agent"]
CMD ["run"]
