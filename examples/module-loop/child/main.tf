terraform {
  required_providers {
    restapi = { source = "Mastercard/restapi" }
  }
}

variable "parent" {
  type = string
}

variable "name" {
  type = string
}

resource "restapi_object" "this" {
  path      = "/parents/${var.parent}/children"
  object_id = var.name
  data      = jsonencode({ id = var.name })
}
