name: shop
networks:
  back: {range: 10.5.0.0/24}
  wide: {range: 10.0.0.0/8}
  public: {range: 192.0.2.64/28, floating: true}
  default: {range: 10.6.0.0/24}
  bare: 10.7.0.0/24
  empty: {}
  compose: {subnet: 10.8.0.0/24}
  host: {range: 10.9.0.1/24}
  tiny: {range: 10.9.0.0/30}
  local: {range: 169.254.0.0/24}
  huge: {range: 10.9.0.0/16, floating: true}
  unsure: {range: 192.0.2.7, floating: perhaps}
services:
  a: {image: x, networks: [back, wide, public, back, Front]}
  b: {image: x, floating: back}
  c: {image: x, floating: true}
  d: {image: x, floating: unsure}
  e: {image: x, exclusive: true, reschedule_after: 5s}
  f: {image: x, exclusive: perhaps, reschedule_after: 0s}
  g: {image: x, reschedule_after: 30}
  h: {image: x, floating: 192.0.2.65}
