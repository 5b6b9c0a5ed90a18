- {op: add, path: /spec/template/spec/containers/0/args/-, value: --guard-cert-dir=/etc/claimant/guard}
- op: add
  path: /spec/template/spec/containers/0/volumeMounts
  value:
    - {name: guard, mountPath: /etc/claimant/guard, readOnly: true}
- op: add
  path: /spec/template/spec/volumes
  value:
    - {name: guard, secret: {secretName: claimant-guard}}
