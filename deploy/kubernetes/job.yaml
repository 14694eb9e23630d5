# A nemo-lens job that sends every rank's steps to the server of steplens.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      containers:
        - name: train
          image: your-training-image
          command: [torchrun, --nproc-per-node=8, train.py]
          resources:
            limits: {nvidia.com/gpu: 8}
          env:
            - name: STEPLENS_WRITE_TOKEN
              valueFrom:
                secretKeyRef: {name: steplens-write, key: token}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://steplens:4317"}
            - {name: OTEL_EXPORTER_OTLP_HEADERS, value: "authorization=Bearer%20$(STEPLENS_WRITE_TOKEN)"}
            - {name: NEMO_LENS_ENABLED, value: "1"}
            - {name: NEMO_LENS_EXPORT_STRATEGY, value: all_ranks}
            - {name: NEMO_LENS_SPAN_GROUPS, value: per_step}
            - name: NEMO_LENS_RUN_ID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['job-name']"}
