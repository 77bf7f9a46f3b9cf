# Each of Lancegate's processes in a container of its own. They share PostgreSQL, Redis and an S3 store, and no volume.
# docs/reference/deployment.md tells how to make the secrets. There is no default for any.
name: lancegate

x-settings: &settings
  LANCEGATE_SECRET_KEY: ${SECRET_KEY:?set it in docker/.env}
  LANCEGATE_DATABASE_URL: postgresql://lancegate:${POSTGRES_PASSWORD:?set it in docker/.env}@postgres:5432/lancegate
  LANCEGATE_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in docker/.env}@redis:6379/0
  LANCEGATE_LOG_FORMAT: json
  LANCEGATE_GRACE_SECONDS: "25"  # within stop_grace_period

x-store-keys: &store-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set it in docker/.env}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in docker/.env}

x-image: &image
  build: {context: .., dockerfile: docker/Dockerfile}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-process: &process
  <<: *image
  environment: *settings
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_started}

services:
  web:
    <<: *process
    command: [web, --host, 0.0.0.0, --port, "8400"]
    ports: ["127.0.0.1:8400:8400"]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8400/healthz').raise_for_status()"]
      start_period: 30s

  flight:
    <<: *process
    command: [flight, --host, 0.0.0.0, --port, "8401"]
    ports: ["127.0.0.1:8401:8401"]

  writer:
    <<: *process
    command: [writer, --host, 0.0.0.0, --port, "8402"]

  worker:
    <<: *process
    command: [worker]
    deploy: {replicas: 2}

  scheduler:
    <<: *process
    command: [scheduler]

  # On the first start, its log shows the admin's password and API key, unless they are set here.
  migrate:
    <<: *image
    command: [migrate, --root, "s3://lancegate/lance"]
    environment:
      <<: *settings
      LANCEGATE_S3_ENDPOINT: http://s3:8333
      LANCEGATE_S3_REGION: us-east-1
      LANCEGATE_S3_ACCESS_KEY: ${S3_ACCESS_KEY}
      LANCEGATE_S3_SECRET_KEY: ${S3_SECRET_KEY}
      LANCEGATE_ADMIN_PASSWORD: ${ADMIN_PASSWORD:-}
      LANCEGATE_ADMIN_KEY: ${ADMIN_KEY:-}
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  # Makes the bucket, and waits until the store takes conditional writes, which is some seconds after it listens.
  bucket:
    <<: *image
    entrypoint: [python, -c]
    command:
      - |
        import boto3, botocore.config, os, time
        patient = botocore.config.Config(retries={"max_attempts": 10}, s3={"addressing_style": "path"})
        s3 = boto3.client("s3", "us-east-1", endpoint_url=os.environ["ENDPOINT"], config=patient)
        if "lancegate" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="lancegate")
        for key in (os.urandom(8).hex() for _ in range(4)):
            time.sleep(1)
            s3.put_object(Bucket="lancegate", Key=key, Body=bytes(4096), IfNoneMatch="*")
            s3.delete_object(Bucket="lancegate", Key=key)
    environment:
      <<: *store-keys
      ENDPOINT: http://s3:8333
    restart: on-failure:5
    depends_on: [seaweedfs]

  postgres:
    image: postgres:17
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: lancegate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, lancegate]
      interval: 2s
      retries: 60

  # It carries only the ids of jobs, which are sent again if they are lost, so it saves nothing.
  redis:
    image: redis:7
    command: [redis-server, --requirepass, "${REDIS_PASSWORD}", --save, ""]
    restart: unless-stopped

  # Only SeaweedFS's S3 port asks for keys, and it cannot be opened without a gRPC port that hands out new ones.
  # So SeaweedFS listens on this container's loopback alone, and this passes on that one port.
  s3:
    image: alpine/socat:1.8.0.3
    command: ["TCP-LISTEN:8333,bind=0.0.0.0,fork,reuseaddr,nodelay,backlog=256", "TCP:127.0.0.1:8334,nodelay"]
    user: "65534"
    cap_drop: [ALL]
    restart: unless-stopped

  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    network_mode: service:s3
    depends_on:
      s3: {condition: service_started, restart: true}
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.peers=none
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=127.0.0.1
      - -s3.port=8334
      - -s3.port.iceberg=0
    environment: *store-keys
    volumes: ["objects:/data"]
    restart: unless-stopped

volumes:
  database:
  objects:
