# DuckDB is linked with cgo, so the build needs a C compiler and the image a C++ runtime.
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -trimpath -ldflags=-s -o /steplens ./cmd/steplens

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /steplens /usr/local/bin/
RUN install -d -o 65532 -g 65532 /data
USER 65532:65532
ENV STEPLENS_DATA=/data
VOLUME /data
EXPOSE 4317 4318 16686
ENTRYPOINT ["steplens"]
# A container's loopback is its own, so the server listens beyond it, and does not start without STEPLENS_TOKEN.
# Set STEPLENS_WRITE_TOKEN too, and give jobs that one.
CMD ["serve", "--otlp-grpc", ":4317", "--otlp-http", ":4318", "--ui", ":16686"]
