# Four parents with five children each, from a loop of modules. ../shared-parent/server.py is the
# API, and refuses two writes at once on one parent. `terraform apply` fails with 409s, and
# `keylatch-terraform apply` does not.

terraform {
  required_providers {
    restapi = { source = "Mastercard/restapi" }
  }
}

variable "api_url" {
  type = string
}

variable "has_proof" {
  type    = bool
  default = true
}

provider "restapi" {
  uri = var.api_url

  # A create then makes one request, so a 409 proves that it made nothing and can be sent again.
  write_returns_object = var.has_proof
}

module "child" {
  source = "./child"
  count  = 20

  parent = floor(count.index / 5)
  name   = "child-${count.index}"
}
