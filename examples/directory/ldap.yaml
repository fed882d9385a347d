# hostler sign-in set ldap -f ldap.yaml --bind-password-file password.txt
urls: [ldaps://ldap.example.com]
ca: {path: ./ca.pem}
bind_dn: cn=hostler,dc=example,dc=com
user_base: ou=people,dc=example,dc=com
group_base: ou=groups,dc=example,dc=com
sync_base: ou=hostler,dc=example,dc=com
