# Two gateways that deliver to Kafka. Set the image and the brokers, and see docs/containers.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: beacongate
data:
  beacongate.toml: |
    [server]
    listen = "0.0.0.0:8080"
    workers = 2
    drain_timeout = "30s"

    [admin]
    listen = "0.0.0.0:8081"
    token = "${BEACONGATE_TOKEN}"
    # Clients are served for this long after TERM, while the Service moves them away.
    stop_delay = "5s"

    [journal]
    memory_dir = "/dev/shm/beacongate"
    memory_limit = "48MiB"
    spill_dir = "/var/lib/beacongate/spill"
    spill_limit = "8GiB"

    [[route]]
    path = ["/t.gif", "/batch"]
    content = "beacon"
    topic = "beacon"

    [sink.kafka]
    type = "kafka"
    brokers = ["kafka:9092"]
---
apiVersion: v1
kind: Service
metadata:
  name: beacongate
spec:
  selector: {app: beacongate}
  ports:
    - {name: http, port: 80, targetPort: http}
---
# A pod that is replaced gets the same volume, and delivers the backlog that is on it.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: beacongate
spec:
  serviceName: beacongate
  replicas: 2
  # Otherwise one pod that is not ready, as with a full spill, keeps new ones from starting.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: beacongate}
  template:
    metadata:
      labels: {app: beacongate}
    spec:
      # Longer than stop_delay, drain_timeout, BEACONGATE_DRAIN_TIMEOUT and 20 s together.
      terminationGracePeriodSeconds: 180
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: beacongate
          image: registry.example.com/beacongate:0.1.0
          env:
            - {name: BEACONGATE_DRAIN_TIMEOUT, value: 120s}
            - name: BEACONGATE_TOKEN
              valueFrom:
                secretKeyRef: {name: beacongate, key: admin-token}
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 8081}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          resources:
            requests: {cpu: "1", memory: 768Mi}
            # The journal's volume counts toward this.
            limits: {memory: 768Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/beacongate, readOnly: true}
            - {name: journal, mountPath: /dev/shm}
            - {name: spill, mountPath: /var/lib/beacongate}
      volumes:
        - name: config
          configMap: {name: beacongate}
        # Above memory_limit and Lua's shared_dicts together. It outlives a container that is killed, but not the pod.
        - name: journal
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
  volumeClaimTemplates:
    - metadata:
        name: spill
      spec:
        accessModes: [ReadWriteOnce]
        # Above twice spill_limit: a sink's records set aside may take as much again.
        resources:
          requests: {storage: 20Gi}
