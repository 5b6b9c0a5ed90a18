- {op: add, path: /spec/template/spec/containers/0/args/-, value: "--api-listen=$(BIND_ADDRESS):8444"}
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --api-cert-dir=/etc/claimant/api}
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --api-client-ca=/etc/claimant/api/ca.crt}
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --config=/etc/claimant/config/config.yaml}
- {op: add, path: /spec/template/spec/containers/0/ports/-, value: {name: api, containerPort: 8444}}
- op: add
  path: /spec/template/spec/containers/0/volumeMounts
  value:
    - {name: api, mountPath: /etc/claimant/api, readOnly: true}
    - {name: config, mountPath: /etc/claimant/config, readOnly: true}
- op: add
  path: /spec/template/spec/volumes
  value:
    - {name: api, secret: {secretName: claimant-api}}
    - {name: config, configMap: {name: claimant-config}}
