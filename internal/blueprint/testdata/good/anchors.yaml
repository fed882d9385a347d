name: shop
x-small: &small {cpu: 0.2, memory: 32Mi}
x-base: &base
  <<: *small
  image: busybox
  env: &env
    A: base
    B: base
    EMPTY:
services:
  alias: *base
  own-keys-win: {memory: 1Gi, <<: *base, env: {<<: *env, B: own}}
  first-merge-wins: {<<: [{image: nginx}, *base]}
