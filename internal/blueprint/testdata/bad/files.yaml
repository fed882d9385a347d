name: shop
services:
  web:
    image: nginx
    files:
      /missing: {path: ./no-such-file}
      /directory: {path: .}
      /both: {text: a, base64: YQ==}
      /neither: {}
      /encoded: {base64: not base64!}
      /mode: {text: a, mode: rwx}
      /mode/inside: {text: a}
      relative: {text: a}
