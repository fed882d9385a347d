```yaml
name: shop
```
