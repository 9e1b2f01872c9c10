# The benchmark across two containers, over Gloo's TCP: docker compose -f docker/compose.yaml up
x-rank: &rank
  build:
    context: ..
    dockerfile: docker/Dockerfile
  command: [allfold-bench, -f, "4", --store, /store, --interface, eth0]
  volumes: [store:/store]

services:
  rank0:
    <<: *rank
    environment: {RANK: "0", WORLD_SIZE: "2"}
  rank1:
    <<: *rank
    environment: {RANK: "1", WORLD_SIZE: "2"}

networks:
  default:
    internal: true # Gloo does not authenticate its peers.

volumes:
  # In memory, so that each run finds it empty.
  store:
    driver_opts: {type: tmpfs, device: tmpfs, o: "uid=1000,size=1m"}
