services:
  proxy:
    image: nginx
    command: [nginx, -c, /etc/nginx/guestbook.conf]
    volumes: ["./nginx.conf:/etc/nginx/guestbook.conf:ro"]
    ports: ["8080:80"]
    networks: [front]
    stop_signal: SIGQUIT
    restart: always
    depends_on:
      guest_book: {condition: service_healthy}

  guest_book:
    build: &app {context: ./app, args: {VERSION: "${VERSION:?name a version}"}}
    deploy: {replicas: 2}
    secrets: [password]
    networks: [front, back]
    init: true
    restart: always
    healthcheck: {test: [CMD, busybox, wget, -qO-, "http://localhost/cgi-bin/entries"], interval: 2s, timeout: 20s}
    depends_on:
      migrate: {condition: service_completed_successfully}

  migrate:
    image: postgres
    command: [sh, -c, 'PGPASSWORD=$$(cat /run/secrets/password) psql -h db -U postgres -c "create table if not exists entries (version text)"']
    secrets: [password]
    networks: [back]
    depends_on:
      db: {condition: service_healthy}

  db:
    image: postgres
    user: postgres
    environment: {PGDATA: /var/lib/postgresql/data}
    command: [sh, /start]
    volumes: ["data:/var/lib/postgresql", "./start-postgres:/start:ro"]
    secrets: [password]
    networks: [back]
    stop_signal: SIGINT
    restart: always
    healthcheck: {test: "pg_isready -h 127.0.0.1", timeout: 20s}

networks:
  front:
  back: {internal: true}
volumes:
  data:
secrets:
  password: {environment: PASSWORD}
