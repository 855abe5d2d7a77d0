# One cache for a Docker CI host:
#   docker compose -f deploy/compose.yaml up --detach --build --wait
# The host and its containers both reach it at http://172.17.0.1:8484.
name: hfcache
services:
  hfcache:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [serve, --drain=5m]
    stop_grace_period: 5m30s
    restart: unless-stopped
    ports:
      # Docker's bridge only, not the host's other interfaces. `ip addr show docker0` gives yours.
      - "${BRIDGE_ADDRESS:-172.17.0.1}:8484:8484"
    volumes:
      - cache:/var/cache/hfcache
    environment: # passed on when set in the shell or in deploy/.env
      - HFCACHE_MAX_SIZE
      - HFCACHE_UPSTREAM
      - HFCACHE_BUCKET
      - HFCACHE_SECRET
      - AWS_ENDPOINT_URL
      - AWS_REGION
      - AWS_ACCESS_KEY_ID
      - AWS_SECRET_ACCESS_KEY
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: local # rotates the access log
volumes:
  cache:
