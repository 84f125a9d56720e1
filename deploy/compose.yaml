# DATA is a folder that holds study.toml and its corpus, and that OWNER can write to:
#   DATA=$PWD/data OWNER=$(id -u):$(id -g) docker compose --file deploy/compose.yaml up --exit-code-from study
# Whoever reaches a scheduler can run code on it, so no port is published and the network is internal.
x-voicespace: &voicespace
  build: {context: .., dockerfile: deploy/Dockerfile}
  user: ${OWNER:-1000:1000}
  volumes: ["${DATA:?Set DATA to the folder of your study}:/data"]
  networks: [private]

services:
  scheduler:
    <<: *voicespace
    command: [dask, scheduler, --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
  worker:
    <<: *voicespace
    # Without --memory-limit, Dask would allow each the machine's memory divided by its cores.
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, 2GiB, --no-dashboard]
    depends_on: [scheduler]
    deploy: {replicas: 2}
  study:
    <<: *voicespace
    command: [voicespace, run, study.toml, --scheduler, "tcp://scheduler:8786"]
    depends_on: [worker]

networks:
  private: {internal: true}
