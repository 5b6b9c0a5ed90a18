apiVersion: apps/v1
kind: Deployment
metadata:
  name: claimant
  namespace: claimant-system
spec:
  template:
    spec:
      containers:
        - name: claimant
          args:
            - run
            - --listen=$(BIND_ADDRESS):8080
            - --node-selector=claimant/serve=true
          ports:
            - {containerPort: 8443, $patch: delete}
