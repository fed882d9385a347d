FROM postgres
COPY www /www
ARG VERSION
RUN echo "$VERSION" >/version
CMD ["sh", "-c", "if grep -q broken /version; then echo this version cannot start; exit 1; fi; exec busybox httpd -f -p 80 -h /www"]
