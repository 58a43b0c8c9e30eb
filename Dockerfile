FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --profile dist --bin animus

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /project animus \
    && install -d -o animus -g animus /project
COPY --from=build /source/target/dist/animus /usr/local/bin/animus
USER 10001:10001
# Mount the project's .animus folder here.
WORKDIR /project
EXPOSE 8480
ENTRYPOINT ["animus"]
CMD ["mcp", "serve", "--http", "0.0.0.0:8480", "--allow-remote", "--log-format", "json"]
