$patch: delete
apiVersion: any
kind: any
metadata:
  name: any
