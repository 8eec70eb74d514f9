# docker compose -f deploy/compose.yaml up
# Every port is published on loopback alone. See docs/how-to/deploy.md.
name: deferral

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-cpu-build: &cpu-build
  context: ..
  target: cpu

x-database: &database
  DEFERRAL_DATABASE: postgresql://deferral@postgres/deferral
  # Apart from the URL, so that it may hold any character.
  PGPASSWORD: &password ${POSTGRES_PASSWORD:-deferral}

services:
  service:
    <<: *confined
    build: *cpu-build
    environment:
      <<: *database
      DEFERRAL_MODEL: ${DEFERRAL_MODEL:-default}
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    networks: [default, database]
    volumes: ["models:/models:ro"]
    # Longer than the service's drain. After Docker's usual 10 s, it would be killed with requests in flight.
    stop_grace_period: 85s
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
      fit: {condition: service_completed_successfully}
      monitor-key: {condition: service_completed_successfully}

  # Gives an empty store a model of digits, and leaves any other alone.
  fit:
    <<: *confined
    build:
      context: ..
      target: train
    command: [sh, -c, "ls /models/*/*/manifest.json 2>/dev/null || exec python -m training.fit"]
    volumes: ["models:/models", "fit-cache:/state"]

  # Makes Prometheus a key, unless its key is still active. From then on every caller needs one.
  monitor-key:
    <<: *confined
    build: *cpu-build
    command:
      - sh
      - -c
      - |
        test -s key && python -m service.keys list | grep "^$$(cut -d_ -f2 key) .* active " ||
          python -m service.keys create prometheus --role monitor >key
    environment: *database
    healthcheck: {disable: true}
    networks: [database]
    volumes: ["monitor-key:/state"]
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: deferral
      POSTGRES_PASSWORD: *password
    healthcheck:
      # Over TCP: while it sets itself up, the image runs a passing server on the Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, deferral]
      interval: 2s
      retries: 30
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - monitor-key:/run/deferral:ro
      - prometheus:/prometheus
    restart: unless-stopped
    depends_on:
      monitor-key: {condition: service_completed_successfully}

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      # Anyone who reaches the port may look, and there is no admin/admin account to change things with.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/deferral.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/deferral.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/deferral.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/deferral.json:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped
    depends_on: [prometheus]

networks:
  database:
    internal: true

volumes:
  fit-cache:
  grafana:
  models:
  monitor-key:
  postgres:
  prometheus:
