name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      publish:
        description: Publish the book to GitHub Pages
        type: boolean
        default: false

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm  # .ci/run takes Chromium from Debian
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
      - if: inputs.publish
        uses: actions/upload-pages-artifact@v3
        with:
          path: build/book/_build/html

  publish:
    if: inputs.publish
    needs: check
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v4
