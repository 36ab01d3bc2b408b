# Three brokers, for Kubernetes 1.31 or later. docs/guides/operations.md says how to make the image and the three secrets.

# Where clients connect. Any ready broker serves any call.
apiVersion: v1
kind: Service
metadata:
  name: arus
spec:
  selector:
    app.kubernetes.io/name: arus
  ports:
    - {name: api, port: 7450, targetPort: api}
---
# Gives each broker a name.
apiVersion: v1
kind: Service
metadata:
  name: arus-brokers
spec:
  clusterIP: None
  # No broker is ready until it has found the others by these names.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: arus
  ports:
    - {name: api, port: 7450, targetPort: api}
    - {name: peer, port: 7451, targetPort: peer}
---
# Lets a broker be evicted only while all the others are ready, in a roll or a drain of its node.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: arus
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: arus
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: arus
spec:
  serviceName: arus-brokers
  replicas: 3
  # A pod's number is its node id, and those start at 1.
  ordinals: {start: 1}
  # Founding needs all three, so no pod may wait for another to be ready.
  podManagementPolicy: Parallel
  # A rolling update would stop a broker even while another is down. After a change, run deploy/roll-kubernetes.
  updateStrategy:
    type: OnDelete
    # Clears the default that an existing StatefulSet may have, which cannot go with this type.
    rollingUpdate: null
  selector:
    matchLabels:
      app.kubernetes.io/name: arus
  template:
    metadata:
      labels:
        app.kubernetes.io/name: arus
    spec:
      # Covers the drain, the handing over of leadership and the last sync.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      # The links would be variables named ARUS_*, like the broker's settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: arus
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: arus
      containers:
        - name: arus
          image: registry.example/arus:VERSION
          args:
            - serve
            - --data-dir=/var/lib/arus
            - --node-id=$(POD_INDEX)
            - --peers=1=arus-1.arus-brokers:7451,2=arus-2.arus-brokers:7451,3=arus-3.arus-brokers:7451
            # Not its own name in --peers, which may not resolve yet, or still lead to the pod before it.
            - --peer-listen=0.0.0.0:7451
            - --peer-secret-file=/etc/arus/peer/secret
            - --listen=0.0.0.0:7450
            - --advertise=$(POD_NAME).arus-brokers.$(POD_NAMESPACE).svc:7450
            - --tls-cert=/etc/arus/tls/tls.crt
            - --tls-key=/etc/arus/tls/tls.key
            - --auth-file=/etc/arus/access/access.yaml
            - --log-format=json
          env:
            - name: POD_INDEX
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            # The broker reads this limit, and stays within it.
            limits: {memory: 4Gi}
          ports:
            - {name: api, containerPort: 7450}
            - {name: peer, containerPort: 7451}
          # Ten minutes to open the logs after a crash.
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          # Not /readyz: a restart does not help a broker that is catching up, or waiting for the others.
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Whole folders, since a file mounted by subPath never sees a new certificate or new rules.
          volumeMounts:
            - {name: data, mountPath: /var/lib/arus}
            - {name: peer, mountPath: /etc/arus/peer, readOnly: true}
            - {name: tls, mountPath: /etc/arus/tls, readOnly: true}
            - {name: access, mountPath: /etc/arus/access, readOnly: true}
      volumes:
        - {name: peer, secret: {secretName: arus-peer}}
        - {name: tls, secret: {secretName: arus-tls}}
        - {name: access, secret: {secretName: arus-access}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
