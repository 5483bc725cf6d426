# Hutch, with Python, Node and gVisor. docs/containers.md says how to run it.

# Debian 12 or newer, or Ubuntu 24.04 or newer.
ARG BASE=docker.io/library/debian:12-slim
ARG GO_IMAGE=docker.io/library/golang:1.26

FROM ${GO_IMAGE} AS gvisor
COPY src/isolation/gvisor/setup-gvisor.sh /
RUN mkdir /gvisor && HUTCH_RUNSC=source bash /setup-gvisor.sh /gvisor

FROM ${BASE} AS guests
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates curl node-axios nodejs npm \
        python3-matplotlib python3-numpy python3-pandas python3-pip python3-requests \
    && rm -rf /var/lib/apt/lists/*

FROM guests AS package
WORKDIR /source
COPY . .
RUN scripts/make-deb.sh

FROM guests
# A fixed uid, so that a volume suits every later image.
RUN useradd --uid 9385 --user-group --home-dir /var/lib/hutch --key SUB_UID_COUNT=0 --key SUB_GID_COUNT=0 hutch
COPY --from=package /source/build-deb/hutch_*.deb /tmp/
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /tmp/hutch_*.deb \
    && rm -rf /tmp/hutch_*.deb /var/lib/apt/lists/*
COPY --from=gvisor /gvisor /usr/lib/hutch/setup/gvisor

COPY deploy/container/delegate-cgroup.sh /usr/lib/hutch/

ENV container=oci HUTCH_LISTEN=0.0.0.0:9385 HUTCH_DATA_DIR=/var/lib/hutch HUTCH_SETUP_DIR=/usr/lib/hutch/setup TMPDIR=/var/lib/hutch
USER 9385:9385
VOLUME /var/lib/hutch
EXPOSE 9385
ENTRYPOINT ["hutch"]
CMD ["serve"]
