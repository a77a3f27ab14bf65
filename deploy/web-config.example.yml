# For --web.config.file: the usual keys of Prometheus' web configuration format. Either section may be left out.
# The exporter re-reads this file when it changes, and on SIGHUP. docs/security.md has every key.

tls_server_config:
  cert_file: tls.crt
  key_file: tls.key
  # TLS12 or TLS13.
  min_version: TLS12
  # NoClientCert, VerifyClientCertIfGiven or RequireAndVerifyClientCert. The last two need client_ca_file.
  client_auth_type: NoClientCert
  # client_ca_file: clients-ca.crt

# Names and bcrypt hashes. Every route but /-/healthy and /-/ready then needs a login.
# No known password matches this hash. Make your own with: htpasswd -nBC 10 prometheus
basic_auth_users:
  prometheus: "$2b$10$EifkG7kOF5YLjiyVEi5.Oe6SsGCQcTYNjvhl0YO.Eh/LPPSnRNR.e"
