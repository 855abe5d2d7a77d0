# From the top of the checkout:
#   docker buildx build -f deploy/Dockerfile --platform linux/amd64,linux/arm64 --build-arg VERSION=1.0.0 -t IMAGE --push .
# From a static binary, pulling no base image:
#   docker build -f deploy/Dockerfile --build-context binary=bin --build-context roots=/etc/ssl/certs -t IMAGE .

FROM --platform=$BUILDPLATFORM docker.io/library/golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /hfcache ./cmd/hfcache

FROM scratch AS binary
COPY --from=build /hfcache /

FROM scratch AS roots
COPY --from=build /etc/ssl/certs/ca-certificates.crt /

FROM scratch AS empty
WORKDIR /empty

FROM scratch
COPY --from=roots /ca-certificates.crt /etc/ssl/certs/
COPY --from=binary /hfcache /usr/local/bin/
# A new named volume takes its owner from this directory.
COPY --from=empty --chown=65532:65532 /empty /var/cache/hfcache
ENV PATH=/usr/local/bin HFCACHE_DIR=/var/cache/hfcache HFCACHE_LISTEN=:8484
USER 65532:65532
EXPOSE 8484
HEALTHCHECK --interval=15s --timeout=10s CMD ["hfcache", "health", "--wait=5s"]
ENTRYPOINT ["hfcache"]
CMD ["serve"]
