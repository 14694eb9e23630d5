# Receivers that share one ClickHouse, behind a load balancer:
#
#   export STEPLENS_STORE_PASSWORD=... STEPLENS_TOKEN=... STEPLENS_WRITE_TOKEN=...
#   docker compose -f deploy/compose/compose.yaml up --build
#
# People read with STEPLENS_TOKEN, and jobs get only STEPLENS_WRITE_TOKEN.
# The ports are published on loopback. For a network, set LISTEN=0.0.0.0.
name: steplens

services:
  clickhouse:
    image: clickhouse/clickhouse-server:26.7
    restart: unless-stopped
    environment:
      CLICKHOUSE_USER: steplens
      CLICKHOUSE_PASSWORD: ${STEPLENS_STORE_PASSWORD:?choose a password for ClickHouse}
    ulimits:
      nofile: 262144
    volumes:
      - clickhouse:/var/lib/clickhouse
    healthcheck:
      # By its name, since while it sets itself up it listens on loopback alone.
      test: [CMD, wget, --quiet, --spider, "http://clickhouse:8123/ping"]
      interval: 2s
      retries: 60

  steplens:
    build: ../..
    restart: unless-stopped
    deploy:
      replicas: 2
    environment:
      STEPLENS_DATA: "" # in place of the image's
      STEPLENS_STORE: clickhouse://steplens@clickhouse:9000/steplens
      STEPLENS_STORE_PASSWORD: ${STEPLENS_STORE_PASSWORD}
      STEPLENS_TOKEN: ${STEPLENS_TOKEN:?choose a token for those who read}
      STEPLENS_WRITE_TOKEN: ${STEPLENS_WRITE_TOKEN:?choose another token for the jobs}
      STEPLENS_WEBHOOK: ${STEPLENS_WEBHOOK:-}
    depends_on:
      clickhouse:
        condition: service_healthy

  balancer:
    image: haproxy:3.2
    restart: unless-stopped
    ports:
      - ${LISTEN:-127.0.0.1}:4317:4317
      - ${LISTEN:-127.0.0.1}:4318:4318
      - ${LISTEN:-127.0.0.1}:16686:16686
    ulimits:
      nofile: 262144
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    depends_on:
      - steplens

volumes:
  clickhouse:
