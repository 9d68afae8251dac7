# The API, two workers, PostgreSQL for the queue, and an S3 store for data sets and results.
name: estimable

x-settings: &settings
  ESTIMABLE_DATABASE_URL: postgresql://estimable:${POSTGRES_PASSWORD:?choose one, of letters and digits}@postgres/estimable
  ESTIMABLE_S3_URL: s3://estimable
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ALLOW_HTTP: "true"
  AWS_ACCESS_KEY_ID: estimable
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?choose one}

x-estimable: &estimable
  build: ..
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    postgres: { condition: service_healthy }
    s3: { condition: service_healthy }

services:
  api:
    <<: *estimable
    environment:
      <<: *settings
      ESTIMABLE_API_KEYS: ${ESTIMABLE_API_KEYS:?set it to name:key}
      ESTIMABLE_WORKERS: 0
    ports: ["127.0.0.1:8000:8000"]

  worker:
    <<: *estimable
    command: [worker]
    environment:
      <<: *settings
      ESTIMABLE_WORKERS: 2
    healthcheck: { disable: true } # it has no port, and replaces its own processes
    deploy: { replicas: 2 }

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: estimable
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=estimable]
      interval: 5s
      start_period: 30s

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    entrypoint: [weed]
    # Only the S3 port asks for credentials, so only it is open to the other containers.
    command: >-
      server -s3 -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.ip.bind=0.0.0.0
      -s3.port.iceberg=0 -volume.max=0 -master.volumeSizeLimitMB=1024 -master.telemetry=false
    environment:
      AWS_ACCESS_KEY_ID: estimable
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET}
    volumes: ["s3:/data"]
    healthcheck: # the first one to succeed makes the bucket
      test: >-
        wget -q -O /dev/null http://127.0.0.1:8333/healthz &&
        { test -s /data/bucket || echo s3.bucket.create -name estimable
        | weed shell -master=127.0.0.1:9333 | grep 'created bucket' > /data/bucket; }
      interval: 5s
      start_period: 60s

volumes:
  postgres:
  s3:
