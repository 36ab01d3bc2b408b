FROM --platform=$BUILDPLATFORM golang:1.26.8 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags='-s -w' -o /out/arus ./cmd/arus && mkdir /out/data

FROM scratch
# The public authorities, to reach an issuer of tokens or a collector of telemetry.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/arus /usr/local/bin/arus
# A new volume takes its owner from this folder.
COPY --from=build --chown=65532:65532 /out/data /var/lib/arus
USER 65532:65532
# At this address the broker refuses to start until it has TLS with access rules or client certificates, or --insecure.
ENV ARUS_LISTEN=0.0.0.0:7450
ENV ARUS_DATA_DIR=/var/lib/arus
VOLUME /var/lib/arus
EXPOSE 7450 7451
ENTRYPOINT ["/usr/local/bin/arus"]
CMD ["serve"]
