# One steplens server with its own volume. Build the Dockerfile, push the image
# where your cluster can pull it, and put its name below. Then:
#
#   kubectl create secret generic steplens --from-literal=token="$(openssl rand -hex 24)"
#   kubectl create secret generic steplens-write --from-literal=token="$(openssl rand -hex 24)"
#   kubectl apply -f steplens.yaml
#   kubectl port-forward service/steplens 16686
#
# People read with the first token. Jobs get only the second, as job.yaml shows.
apiVersion: v1
kind: Service
metadata:
  name: steplens
spec:
  selector: {app: steplens}
  ports:
    - {name: otlp-grpc, port: 4317}
    - {name: otlp-http, port: 4318}
    - {name: ui, port: 16686}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: steplens
spec:
  serviceName: steplens
  # A data folder has one writer.
  replicas: 1
  selector:
    matchLabels: {app: steplens}
  template:
    metadata:
      labels: {app: steplens}
    spec:
      # Otherwise the Service would put variables of its own under STEPLENS_.
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 65532}
      containers:
        - name: steplens
          image: steplens:local
          args: [serve, "--otlp-grpc=:4317", "--otlp-http=:4318", "--ui=:16686", "--retain=30d,40GB"]
          env:
            - name: STEPLENS_TOKEN
              valueFrom:
                secretKeyRef: {name: steplens, key: token}
            - name: STEPLENS_WRITE_TOKEN
              valueFrom:
                secretKeyRef: {name: steplens-write, key: token}
          readinessProbe:
            httpGet: {path: /healthz, port: 16686}
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
