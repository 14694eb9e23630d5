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
# A container's loopback is its own. Set STEPLENS_TOKEN before you publish these ports to a network.
CMD ["serve", "--otlp-grpc", ":4317", "--otlp-http", ":4318", "--ui", ":16686"]
