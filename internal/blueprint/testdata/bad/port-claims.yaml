name: shop
services:
  a: {image: x, publish: ["8080:80", "53/udp", "127.0.0.1:90:90"]}
  b: {image: x, publish: ["8080:81", "53", "127.0.0.2:90:90"]}
  c: {image: x, publish: [{port: 53, protocol: UDP}, "0.0.0.0:90:90"]}
