package link

// SecretsPath takes the hash of a template that the node runs, and answers with the values of its secrets, by name.
const SecretsPath = "/secrets"
