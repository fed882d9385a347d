name: shop
services:
  a: {image: x, after: [b]}
  b: {image: x, after: [c]}
  c: {image: x, after: [a]}
  selfish: {image: x, after: selfish}
  lost: {image: x, after: [a, selfsh]}
