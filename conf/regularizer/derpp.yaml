derpp: ${method.derpp}
