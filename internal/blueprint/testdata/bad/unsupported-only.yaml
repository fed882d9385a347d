name: nightly
pools:
  backup: {image: shop:7}
allow: [{from: backup, to: outside, ports: 443}]
